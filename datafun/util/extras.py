"""Optional packages, imported on first use."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from datafun.errors import MissingExtraError


def require(module: str, extra: str, also: Iterable[str] = ()) -> Any:
    """`also` names the modules that come with it, so that one command installs all."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        packages = " ".join(dict.fromkeys([package, *also]))
        raise MissingExtraError(
            f"This needs {package}, which is not installed. Run `pip install {packages}`, "
            f'or `pip install ".[{extra}]"` in a clone of datafun.'
        ) from error


@dataclass(frozen=True)
class Extra:
    """One of datafun's extras, and the modules that it installs."""

    name: str
    modules: tuple[str, ...]

    def require(self) -> None:
        for module in self.modules:
            require(module, self.name, self.modules)
