"""Reading and writing files and data frames."""
