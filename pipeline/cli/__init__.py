"""The `wiggles` command: parse, call, print. Each command imports what it needs, when it runs."""

import signal
import sys

import typer

from pipeline import __version__
from pipeline.cli import campaign, exchange, inspection, validation
from pipeline.errors import WigglesError

app = typer.Typer(
    help="Restore the BAO in foreground-cut 21 cm maps with a network that has never seen them.",
    epilog=f"Version {__version__}",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    campaign.run,
    campaign.plan,
    inspection.status,
    inspection.verify,
    validation.validate,
    campaign.cluster,
    exchange.init,
    exchange.restore,
    exchange.export,
    exchange.model,
):
    app.command()(command)
app.command("import")(exchange.import_suite)


def main() -> None:
    # A batch system's polite request, or a closed terminal, gets the same tidy exit as Ctrl-C.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        app(args=exchange.with_each_psf_named(sys.argv[1:]))
    except (WigglesError, OSError) as error:
        sys.exit(f"wiggles: {error}")
