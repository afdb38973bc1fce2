"""What `fit` and the queries are made of."""
