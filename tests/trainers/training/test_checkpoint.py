import safetensors.torch
import torch

from graphstore.io.storage import StoragePath
from trainers.training import checkpoint


def test_checkpoint_round_trips_shared_and_unusual_tensors(tmp_path):
    model, tied = torch.nn.Module(), torch.randn(3, 5)
    unusual_tensors = {
        "flags": torch.rand(3) < 0.5,
        "scalar": torch.tensor(7),
        "empty": torch.ones(0, 2),
        "bfloat16_copy": tied.bfloat16(),
    }
    for name, tensor in (
        unusual_tensors | {"tied": tied, "tied_copy": tied, "transposed": tied.T, "cell": tied[1:2, 1]}
    ).items():
        model.register_buffer(name, tensor)
    file, state = StoragePath.from_path(tmp_path / "file"), checkpoint.TrainingState(step=3)
    checkpoint.save_checkpoint(file, model, state)
    expected = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    torch.testing.assert_close(safetensors.torch.load_file(file.uri), expected, rtol=0, atol=0)
    assert checkpoint.restore_checkpoint(file, model) == state
    (tmp_path / "plain").touch()
    assert (tmp_path / "file").stat().st_mode == (tmp_path / "plain").stat().st_mode
