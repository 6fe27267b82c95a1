"""Write a bundle with a PKAID-Net's weights and other settings. Inputs that the settings add get zero weights."""

import argparse
import json

from monaict.models import load_network, write_bundle
from monaict.networks import PKAIDNet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("output")
    parser.add_argument("settings", type=json.loads, help="arguments of PKAIDNet, as a JSON object")
    options = parser.parse_args()
    source = load_network(options.model)
    network = PKAIDNet(**source.settings | options.settings)
    weights = network.state_dict()
    for name, tensor in source.state_dict().items():
        # Added inputs and outputs follow the existing ones.
        weights[name].zero_()[tuple(map(slice, tensor.shape))] = tensor
    write_bundle(network, options.output)


if __name__ == "__main__":
    main()
