"""The command `rbmjax`. Its flags are public, and these modules are not."""
