"""The factorial HMM: several chains of states whose contributions add up."""
