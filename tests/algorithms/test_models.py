import pytest
import torch

from msvr.algorithms import SettingError
from msvr.algorithms.models.cnn import cnn
from msvr.algorithms.models.dense import mlp
from msvr.algorithms.models.densenet import densenet121
from msvr.algorithms.models.heads import with_class_odds
from msvr.algorithms.models.images import Augment
from msvr.algorithms.models.pretrained import freeze, load_weights
from msvr.algorithms.models.resnet import resnet18, resnet34


@pytest.mark.parametrize(
    ("make", "count", "name"),
    [
        (resnet18, 11_689_512, "layer2.0.downsample.1.running_var"),
        (resnet34, 21_797_672, "layer3.5.conv2.weight"),
        (densenet121, 7_978_856, "features.denseblock4.denselayer16.conv2.weight"),
    ],
)
def test_standard_forms_have_the_published_number_of_parameters(make, count, name):
    with torch.device("meta"):
        model = make((3, 224, 224), 1000)
        assert model(torch.empty(2, 3, 224, 224)).shape == (2, 1000)
    assert sum(p.numel() for p in model.parameters()) == count
    assert name in model.state_dict()


@pytest.mark.parametrize("shape", [(1, 8, 8), (1, 28, 28), (3, 96, 96)])
@pytest.mark.parametrize("make", [cnn, resnet18, densenet121])
def test_image_models_take_every_size(make, shape):
    with torch.device("meta"):
        assert make(shape, 7)(torch.empty(2, *shape)).shape == (2, 7)


def test_small_images_get_the_small_stem():
    assert resnet18((3, 32, 32), 2, width=2).conv1.kernel_size == (3, 3)
    with pytest.raises(SettingError, match="needs images"):
        cnn((16,), 2)


def test_saved_weights_load_and_only_the_head_may_differ():
    saved = resnet18((3, 32, 32), 1000, width=2).state_dict()
    model = resnet18((3, 32, 32), 10, width=2)
    assert load_weights(model, saved) == ["fc.weight", "fc.bias"]
    assert torch.equal(model.conv1.weight, saved["conv1.weight"])
    with pytest.raises(SettingError, match=r"conv1\.weight has shape"):
        load_weights(resnet18((3, 32, 32), 10, width=4), saved)
    with pytest.raises(SettingError, match=r"has no layer1\.2"):
        load_weights(model, resnet34((3, 32, 32), 10, width=2).state_dict())


@pytest.mark.parametrize(
    ("patterns", "message"), [(["encoder.*"], "matches no parameter"), (["*"], "no parameter left")]
)
def test_a_freeze_that_cannot_be_meant_is_refused(patterns, message):
    with pytest.raises(SettingError, match=message):
        freeze(mlp((3,), 2), patterns)


def test_augmentation_shifts_and_mirrors_in_training_only():
    torch.manual_seed(0)
    x = torch.arange(64.0).view(1, 1, 8, 8).expand(200, 2, 8, 8)
    moved = Augment()(x)
    assert len(moved.unique(dim=0)) == 3 * 3 * 2
    assert torch.equal(moved[:, 0], moved[:, 1])
    assert Augment().eval()(x) is x


def test_class_odds_are_those_of_a_softmax_even_where_it_rounds_to_one():
    h = torch.tensor([[0.3, -1.0, 2.0], [0.0, 0.0, 0.0], [90.0, 0.0, 0.0]], requires_grad=True)
    odds = with_class_odds(torch.nn.Identity())(h)
    torch.testing.assert_close(odds[:2], h[:2].softmax(1).logit())
    torch.testing.assert_close(odds[2], torch.tensor([90 - 0.693147, -90, -90]))
    assert torch.autograd.grad(odds.sum(), h)[0].isfinite().all()
