"""Tables of cases and pairs, and data sets laid out as folders."""
