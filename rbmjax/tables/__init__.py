"""From the columns of a DataFrame to states, and back."""
