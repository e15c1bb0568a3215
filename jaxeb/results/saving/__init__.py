"""Saved fits: a zip of one JSON description and NumPy arrays, with no code in it."""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

import numpy as np

from jaxeb.core import runner
from jaxeb.core.files import written_whole
from jaxeb.results.saving.nodes import Decoder, Encoder, UnknownClassError

FORMAT, VERSION, DESCRIPTION = "jaxeb fit", 1, "fit.json"
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(LookupError, TypeError, ValueError, AttributeError),
)


def save(fit: object, path: str | os.PathLike[str]) -> None:
    encoder = Encoder()
    description = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": import_module("jaxeb").__version__,
        "fit": encoder.node(fit),
    }
    text = json.dumps(description, allow_nan=False)
    with written_whole(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DESCRIPTION), text)
        for name, array in encoder.arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


@runner.entry
def load(
    path: str | os.PathLike[str],
    *,
    classes: Iterable[type] = (),
    model: Callable[..., Any] | None = None,
) -> Any:
    """Open a fit that `fit.save` wrote. It runs no code from the file.

    Args:
        path: The file.
        classes: Any classes of your own that the fit holds, such as a family.
        model: The model of a trained prior, which only new covariates need.
    """
    own = {kind.__name__: kind for kind in classes}
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            description = json.loads(archive.read(DESCRIPTION))
            if description["format"] != FORMAT:
                raise ValueError("it is of another format")
            if not (newer := description["version"] > VERSION):
                fit = Decoder(lambda name: _array(archive, name), own).value(description["fit"])
                if len(fit.estimate) != len(fit.data):
                    raise ValueError("its estimates do not match its data")
        except UnknownClassError as error:
            raise ValueError(f"{path} {error}") from None
        except _DAMAGE as error:
            raise ValueError(f"{path} is damaged, or is not a saved fit ({error})") from error
    if newer:
        raise ValueError(
            f"{path} has format {description['version']}, and this jaxeb reads up to {VERSION}; "
            "upgrade jaxeb"
        )
    return fit if model is None else fit.replace(_model=model)


def _array(archive: zipfile.ZipFile, name: str) -> Any:
    # Reading the member to its end is what checks its checksum.
    return np.load(io.BytesIO(archive.read(name)), allow_pickle=False)[()]
