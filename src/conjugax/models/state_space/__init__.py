"""The parts that `LDS` and `SLDS` are made of."""
