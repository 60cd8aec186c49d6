"""What commands do to a project: `init`, recipes, params files and checks."""
