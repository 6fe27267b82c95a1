import torch

from tests.workflows.training_builders import open_training, run_parsed_training, write_vmi_exams


def test_the_summary_covers_every_round_when_the_last_one_brings_no_improvement(tmp_path, capsys):
    def degrade_network(trainer):
        torch.nn.init.normal_(trainer.network.network.single.unet.head.bias, 0.3, 0)

    parser = open_training("pkaid_net", write_vmi_exams(tmp_path / "exams"), tmp_path / "out", val_interval=4)
    trainer = run_parsed_training(parser, step_handler=(8, degrade_network))
    assert [record["best_step"] for record in parser.get_parsed_content("target_refresher").history] == [4, 0]
    assert trainer.state.iteration == 8
    for text in (capsys.readouterr().err, (tmp_path / "out/docs/README.md").read_text()):
        assert "Exported round 2 of 2" in text and "Round 1" in text
        assert "initial weights" not in text
