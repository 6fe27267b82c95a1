"""`monaict serve`."""

import logging
import signal
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from monaict.cli.startup import import_monai
from monaict.dicom_node.settings import MIB, Caller, Destination, NodeSettings

logger = logging.getLogger(__name__)

_DEFAULTS = NodeSettings()


def run_serve_command(
    output: Annotated[Path, Argument(metavar="OUTPUT", help="The directory for the denoised series and the spool.")],
    port: Annotated[int, Option(help="The TCP port; 0 selects a free one.")] = _DEFAULTS.port,
    ae_title: Annotated[str, Option(help="The AE title that senders must call.")] = _DEFAULTS.ae_title,
    forward: Annotated[str | None, Option(metavar="AE@HOST:PORT", help="Send each denoised series there.")] = None,
    model: Annotated[str, Option(help="As for `monaict denoise`.")] = "redcnn",
    strength: Annotated[float, Option(help="As for `monaict denoise`.")] = 1.0,
    preserve_texture: Annotated[bool, Option("--preserve-texture", help="As for `monaict denoise`.")] = False,
    single_slice: Annotated[bool, Option("--single-slice", help="As for `monaict denoise`.")] = False,
    host: Annotated[str, Option(help="The IP address to listen on. All but loopback need --allow.")] = _DEFAULTS.host,
    allow: Annotated[
        list[str] | None, Option(metavar="AE@ADDRESS", help="An allowed caller and its address or network; repeatable.")
    ] = None,
    idle_timeout: Annotated[
        float, Option(metavar="SECONDS", help="A series is complete after this time without an instance.")
    ] = _DEFAULTS.idle_timeout_s,
    settle_timeout: Annotated[
        float, Option(metavar="SECONDS", help="For pkaid-net: wait this long for a study's priors and late instances.")
    ] = _DEFAULTS.settle_timeout_s,
    max_associations: Annotated[int, Option(min=1, help="Concurrent senders.")] = _DEFAULTS.max_associations,
    max_instance_mib: Annotated[
        int, Option(min=1, help="The largest instance to accept.")
    ] = _DEFAULTS.max_instance_bytes // MIB,
    max_spool_mib: Annotated[int, Option(min=1, help="The most input to keep at one time.")] = _DEFAULTS.max_spool_bytes
    // MIB,
    tls_certificate: Annotated[Path | None, Option(help="The node's PEM certificate. Senders must use TLS.")] = None,
    tls_key: Annotated[Path | None, Option(help="The certificate's private key, if it is a separate file.")] = None,
    tls_ca: Annotated[
        Path | None, Option(help="The authorities that must have signed the peers' certificates.")
    ] = None,
    forward_tls: Annotated[bool, Option("--forward-tls", help="Connect to the destination with TLS.")] = False,
) -> None:
    """Receive CT over DICOM, denoise each series into OUTPUT, and forward it. Runs until interrupted."""
    settings = NodeSettings(
        host=host,
        port=port,
        ae_title=ae_title,
        allowed_callers=tuple(map(Caller.parse, allow or ())),
        destination=None if forward is None else Destination.parse(forward),
        idle_timeout_s=idle_timeout,
        settle_timeout_s=settle_timeout,
        max_associations=max_associations,
        max_instance_bytes=max_instance_mib * MIB,
        max_spool_bytes=max_spool_mib * MIB,
        tls_certificate=tls_certificate,
        tls_key=tls_key,
        tls_ca=tls_ca,
        forward_tls=forward_tls,
    )
    import_monai()
    from pynetdicom import _config

    from monaict.dicom_node.node import DicomNode
    from monaict.io.dicom.messages import suppress_pydicom_messages
    from monaict.models import load_network

    node = DicomNode(
        output,
        settings,
        load_network(model),
        strength=strength,
        preserve_texture=preserve_texture,
        single_slice=single_slice,
    )
    _config.LOG_HANDLER_LEVEL = "none"  # pynetdicom would format a record for every PDU
    logging.getLogger("monaict.jobs").setLevel(logging.WARNING)  # its summaries name the scratch directory
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress_pydicom_messages(), node:
            node.run()
    except KeyboardInterrupt:
        logger.info("Stopped. Run the same command to finish any spooled series.")
