"""Users' sequences, checked, standardised and padded into batches."""
