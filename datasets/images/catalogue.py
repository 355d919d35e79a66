"""The published image sets: where they come from and what they hold. A new set is one more entry."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msvr.datasets.images import layouts


@dataclass(frozen=True, kw_only=True)
class ImageSet:
    urls: Sequence[str]  # mirrors, tried in order; a file's name is appended
    downloads: dict[str, str]  # the checksum of each published file
    read: Callable[[layouts.Files], list[layouts.Part]]
    shape: tuple[int, int, int]
    classes: Sequence[str]
    folders: Sequence[str] = ()  # where the archive, or torchvision, puts the files below a root
    members: Sequence[str] = ()  # the files to take from the download, if that is an archive
    names_file: str | None = None  # a member with the names of the classes

    @property
    def files(self) -> list[str]:
        """What `read` takes, in order."""
        return list(self.members or self.downloads)


def _numbers(count: int) -> list[str]:
    return [str(number) for number in range(count)]


def _idx_set(folder: str, urls: list[str], md5s: str, classes: Sequence[str]) -> ImageSet:
    names = [f"{split}-{part}-ubyte.gz" for split in ("train", "t10k") for part in ("images-idx3", "labels-idx1")]
    return ImageSet(
        urls=urls,
        downloads={name: f"md5:{md5}" for name, md5 in zip(names, md5s.split(), strict=True)},
        read=layouts.read_idx,
        shape=(1, 28, 28),
        classes=classes,
        folders=["raw", f"{folder}/raw"],
    )


_TORONTO = ["https://www.cs.toronto.edu/~kriz/", "https://cave.cs.toronto.edu/kriz/"]

CATALOGUE = {
    "mnist": _idx_set(
        "MNIST",
        ["https://ossci-datasets.s3.amazonaws.com/mnist/", "http://yann.lecun.com/exdb/mnist/"],
        """f68b3c2dcbeaaa9fbdd348bbdeb94873 d53e105ee54ea40749a09fcbcd1e9432
           9fb629c4189551a2d022fa330f9573f3 ec29112dd5afa0611ce80d1b7f02629c""",
        _numbers(10),
    ),
    "fashion-mnist": _idx_set(
        "FashionMNIST",
        ["http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"],
        """8d4fb7e6c68d591d4c3dfef9ec88bf0d 25c81989df183df01b3e8a0aad5dffbe
           bef4ecab320f06d8554ea6380940ec79 bb300cfdad3c16e7a12a480ee83cd310""",
        ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"],
    ),
    "kmnist": _idx_set(
        "KMNIST",
        ["http://codh.rois.ac.jp/kmnist/dataset/kmnist/"],
        """bdb82020997e1d708af4cf47b453dcf7 e144d726b3acfaa3e44228e80efcd344
           5c965bf0a639b31b8f53240b1b52f4d7 7320c461ea6c1c855c0b718fb2a4b134""",
        ["o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"],
    ),
    "usps": ImageSet(
        urls=["https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass/"],
        downloads={
            "usps.bz2": "md5:ec16c51db3855ca6c91edd34d0e9b197",
            "usps.t.bz2": "md5:8ea070ee2aca1ac39742fdd1ef5ed118",
        },
        read=layouts.read_usps,
        shape=(1, 16, 16),
        classes=_numbers(10),
    ),
    "cifar-10": ImageSet(
        urls=_TORONTO,
        downloads={"cifar-10-binary.tar.gz": "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
        read=layouts.read_cifar,
        shape=(3, 32, 32),
        classes=["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"],
        folders=["cifar-10-batches-bin", "cifar-10-batches-py"],
        members=[*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"],
    ),
    "cifar-100": ImageSet(
        urls=_TORONTO,
        downloads={
            "cifar-100-binary.tar.gz": "sha256:58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"
        },
        read=layouts.read_cifar,
        shape=(3, 32, 32),
        classes=_numbers(100),
        folders=["cifar-100-binary", "cifar-100-python"],
        members=["train.bin", "test.bin"],
        names_file="fine_label_names.txt",
    ),
    "svhn": ImageSet(
        urls=["http://ufldl.stanford.edu/housenumbers/"],
        downloads={
            "train_32x32.mat": "sha256:435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
            "test_32x32.mat": "sha256:cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
        },
        read=layouts.read_svhn,
        shape=(3, 32, 32),
        classes=_numbers(10),
    ),
    "stl-10": ImageSet(
        urls=["http://ai.stanford.edu/~acoates/stl10/"],
        downloads={"stl10_binary.tar.gz": "sha256:f31fd99273a1acb8609c8db427cebb1de3f71de77758cdc0e22956e1289b9866"},
        read=layouts.read_stl,
        shape=(3, 96, 96),
        classes=["airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck"],
        folders=["stl10_binary"],
        members=["train_X.bin", "train_y.bin", "test_X.bin", "test_y.bin"],
    ),
}
