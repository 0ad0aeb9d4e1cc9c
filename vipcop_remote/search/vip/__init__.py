"""The online VIP regression, and the optimizer that samples contexts by its values."""
