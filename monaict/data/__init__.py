"""Data lists, datasets and the training cache: where `monaict.io` meets MONAI."""
