"""What local models say of the rows and columns, at no cost in calls."""
