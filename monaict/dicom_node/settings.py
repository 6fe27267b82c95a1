"""The node's settings, validated before any file or socket is opened."""

import ipaddress
import math
import re
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from monaict.utils.errors import MonaictError

MIB = 2**20
_MAX_PORT = 65535


def parse_ae_title(text: str) -> str:
    """Return an AE title without its insignificant spaces."""
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title := text.strip(" ")):
        raise MonaictError(f"An AE title must have 1 to 16 ASCII characters and no backslash, got {text!r}.")
    return title


class Destination(NamedTuple):
    ae_title: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(.+)@(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", text)
        if not match or not 0 < int(match[4]) <= _MAX_PORT:
            raise MonaictError(f"forward must be AE@HOST:PORT, such as PACS@127.0.0.1:4242, got {text!r}.")
        return cls(parse_ae_title(match[1]), match[2] or match[3], int(match[4]))

    def __str__(self) -> str:
        return f"{self.ae_title}@{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


class Caller(NamedTuple):
    """An AE title, and the addresses from which it may call. A title alone proves nothing, since senders choose it."""

    ae_title: str
    network: ipaddress.IPv4Network | ipaddress.IPv6Network

    @classmethod
    def parse(cls, text: str) -> Self:
        ae_title, _, address = text.rpartition("@")
        try:
            return cls(parse_ae_title(ae_title), ipaddress.ip_network(address))
        except (ValueError, MonaictError):
            raise MonaictError(
                f"allow must be AE@ADDRESS with an IP address or network, such as CT1@192.0.2.0/24, got {text!r}."
            ) from None


@dataclass(frozen=True, kw_only=True)
class NodeSettings:
    """The options of `monaict serve`, except those of the model. Port 0 selects a free port."""

    host: str = "127.0.0.1"
    port: int = 11112
    ae_title: str = "MONAICT"
    allowed_callers: tuple[Caller, ...] = ()
    destination: Destination | None = None
    idle_timeout_s: float = 30.0
    settle_timeout_s: float = 600.0
    max_associations: int = 16
    max_instance_bytes: int = 2048 * MIB
    max_spool_bytes: int = 20480 * MIB
    tls_certificate: Path | None = None
    tls_key: Path | None = None
    tls_ca: Path | None = None
    forward_tls: bool = False

    def __post_init__(self) -> None:
        parse_ae_title(self.ae_title)
        try:
            is_loopback = self.host == "localhost" or ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            raise MonaictError(f"host must be an IP address of this machine, got {self.host!r}.") from None
        if not is_loopback and not self.allowed_callers:
            raise MonaictError(
                f"host {self.host} is not a loopback address; list each sender as AE@ADDRESS with the allow option."
            )
        if not 0 <= self.port <= _MAX_PORT:
            raise MonaictError(f"port must be from 0 to {_MAX_PORT}, got {self.port}.")
        for name in ("idle_timeout_s", "settle_timeout_s", "max_associations", "max_instance_bytes", "max_spool_bytes"):
            if not 0 < getattr(self, name) < math.inf:
                raise MonaictError(f"{name} must be positive and finite, got {getattr(self, name)}.")
        if self.forward_tls and not self.destination:
            raise MonaictError("forward_tls needs a destination; set the forward option.")
        if not self.tls_certificate and (self.tls_key or (self.tls_ca and not self.forward_tls)):
            raise MonaictError("tls_key and tls_ca do not enable TLS by themselves; set tls_certificate too.")

    def is_allowed(self, ae_title: str, address: str) -> bool:
        """Whether this caller may open an association. Without a list the node is on loopback, and any caller may."""
        ip_address = ipaddress.ip_address(address)
        ip_address = getattr(ip_address, "ipv4_mapped", None) or ip_address
        return not self.allowed_callers or any(
            ae_title == caller.ae_title and ip_address in caller.network for caller in self.allowed_callers
        )

    def create_server_context(self) -> ssl.SSLContext | None:
        """Return the listener's TLS context, which requires client certificates if `tls_ca` is set."""
        if not self.tls_certificate:
            return None
        context = self._create_context(ssl.Purpose.CLIENT_AUTH)
        context.verify_mode = ssl.CERT_REQUIRED if self.tls_ca else ssl.CERT_NONE
        return context

    def create_client_context(self) -> ssl.SSLContext | None:
        """Return the forwarder's TLS context, which verifies the destination's certificate and host name."""
        return self._create_context(ssl.Purpose.SERVER_AUTH) if self.forward_tls else None

    def _create_context(self, purpose: ssl.Purpose) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(purpose, cafile=self.tls_ca)
            if self.tls_certificate:
                context.load_cert_chain(self.tls_certificate, self.tls_key)
        except OSError as error:
            paths = ", ".join(str(path) for path in (self.tls_certificate, self.tls_key, self.tls_ca) if path)
            raise MonaictError(
                f"The TLS files ({paths}) cannot be loaded ({error.strerror}); give PEM certificates and their key."
            ) from None
        return context
