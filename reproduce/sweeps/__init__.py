"""A sweep is a target made from a grid, on frozen copies of all the user's code."""
