"""`make doctor`: checks a machine and reports its speeds. It tunes nothing."""
