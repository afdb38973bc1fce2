"""The methods that follow from an energy: one sweep, and four ways to update a global block."""
