"""The `Units` protocol, the unit types, and what can be done with any of them."""
