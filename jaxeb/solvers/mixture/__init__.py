"""The mixture solver: the best weights for any components, or for free atoms on a line."""
