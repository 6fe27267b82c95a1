"""The class of every command."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperOption

from monaict.utils.logging import configure_console_logging

# The library parameters whose names differ from their flags.
_PARAMETER_NAMES = {"--noise": "noise_sd_hu", "--task-diameter": "task_diameter_mm"}


class StrictCommand(TyperCommand):
    """Logs to the console with this command's flags, and rejects a repeated single-valued option.

    Typer would use its last value. Lists stay repeatable, and so do flags, which have no value to lose.
    """

    def invoke(self, ctx: Any) -> Any:
        flags = [parameter.opts[0] for parameter in self.params if isinstance(parameter, TyperOption)]
        configure_console_logging({_PARAMETER_NAMES.get(flag, flag[2:].replace("-", "_")): flag for flag in flags})
        return super().invoke(ctx)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(occurrences).items():
            is_single_valued = isinstance(parameter, TyperOption) and not (parameter.multiple or parameter.is_flag)
            if is_single_valued and count > 1 and not ctx.resilient_parsing:
                ctx.fail(f"{parameter.opts[0]} takes one value, and was given {count}; run the command once for each.")
        return super().parse_args(ctx, args)
