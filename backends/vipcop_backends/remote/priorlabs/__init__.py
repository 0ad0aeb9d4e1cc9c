"""`priorlabs`: the Prior Labs cloud API."""
