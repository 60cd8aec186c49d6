"""What a search is given by a back end, and what it gives back."""
