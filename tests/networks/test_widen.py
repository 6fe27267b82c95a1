import torch

from monaict.networks.widen import widen_network
from tests.builders import create_noisy_block, create_random_network


@torch.no_grad()
def test_eight_copies_average_the_narrow_network_over_the_squares_symmetries():
    narrow, hu = create_random_network("redcnn"), torch.from_numpy(create_noisy_block(1, 40, 40))[None]
    turned = [narrow(hu.rot90(k, (2, 3))).rot90(-k, (2, 3)) for k in range(4)]
    mirrored = [narrow(hu.mT.rot90(k, (2, 3))).rot90(-k, (2, 3)).mT for k in range(4)]
    wide = widen_network(narrow, 8).eval()
    assert wide.settings["channels"] == 32
    torch.testing.assert_close(wide(hu), torch.stack(turned + mirrored).mean(0), atol=0.01, rtol=0)
