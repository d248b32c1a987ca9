"""Tells PyInstaller of the modules that are imported by name, which it cannot see."""

import os


def hook_folders() -> list[str]:
    return [os.path.dirname(__file__)]
