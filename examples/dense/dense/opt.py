"""`dense-opt`: xDSL's driver, whose default pipeline goes through xtir and back to upstream's dialects."""

import argparse
import sys

from xdsl.xdsl_opt_main import xDSLOptMain

from xtir import XtirError

PIPELINE = (
    "convert-dense-to-linalg,convert-linalg-to-stir,multiply-by-inverse,"
    "apply-default-schedule,lower-s-tir,convert-tirx-to-scf"
)


class DenseOptMain(xDSLOptMain):
    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        super().register_all_arguments(arg_parser)
        arg_parser.set_defaults(passes=PIPELINE)


def main() -> None:
    try:
        DenseOptMain().run()
    except XtirError as error:
        sys.exit(f"error: {error}")
