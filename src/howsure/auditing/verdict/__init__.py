"""From the results of the checks to one verdict, and the findings that are reported."""
