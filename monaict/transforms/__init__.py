"""The dictionary transforms that MONAI lacks."""
