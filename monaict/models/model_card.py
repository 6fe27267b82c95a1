"""The model card and data licence of a trained bundle."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from monaict import __version__
from monaict.models.registry import get_network_config, get_network_info


def format_model_card(metadata: Mapping[str, Any], network: nn.Module, fields: Mapping[str, object]) -> str:
    """Return the bundle's `docs/README.md`, with `fields` as the rows of its training table."""
    config, info = get_network_config(network), get_network_info(network)
    network_fields = {
        "Class": config["network"],
        "Input channels": info.input_channels,
        "Context slices on each side": info.context_slices,
        "Receptive field radius of the learned layers, in pixels": info.receptive_field_radius or "the whole image",
        **config["settings"],
    }
    references = "".join(f"- {reference}\n" for reference in metadata["references"])
    return f"""# {metadata["name"]}

{metadata["description"]} {metadata["intended_use"]}

## Data, training and performance
{_format_table({"Trained with": f"monaict {__version__}", **fields})}
These weights have been tested on nothing else. `monaict qa` measures whether they keep CT numbers and detail.

## Network
{_format_table(network_fields)}
## Input and output
{metadata["image_classes"]}, shaped (batch, channels, rows, columns). The output is one channel in HU, of the same size.

## Commands
From this directory, with monaict installed:

```
monaict denoise INPUT OUTPUT --model .
python -m monai.bundle run inference --config_file configs/inference.json --dataset_dir INPUT --output_dir OUTPUT
```

## References
{references}
## Licence
See LICENSE, and docs/data_license.txt for the data.
"""


def format_data_license(template_directory: Path) -> str:
    """Return the bundle's `docs/data_license.txt`, with the credits of the installed bundle `template_directory`."""
    text = "The data that trained these weights is not included. Whoever shares the bundle states its terms here.\n"
    if (credits_path := template_directory / "docs" / "data_license.txt").is_file():
        text += "\nIf the training started from monaict's own weights, these credits apply too:\n\n"
        text += credits_path.read_text(encoding="utf-8")
    return text


def _format_table(rows: Mapping[str, object]) -> str:
    lines = (f"| {_escape_cell(name)} | `{_escape_cell(value)}` |\n" for name, value in rows.items())
    return "| | |\n|---|---|\n" + "".join(lines)


def _escape_cell(value: object) -> str:
    return " ".join(str(value).replace("`", "'").replace("|", "/").split())
