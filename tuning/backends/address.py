"""Checks a cluster's address before Ray is given it. Ray retries a wrong one for minutes."""

import socket
from urllib.parse import urlsplit

from ..errors import InputError
from ..storage.locations import shown

TIMEOUT = 5
NO_TOKEN = (
    "the Ray cluster at {} needs its authentication token: run `ray get-auth-token` on the head node, and put the "
    "result in ~/.ray/auth_token or RAY_AUTH_TOKEN here. If the cluster has RAY_AUTH_MODE=disabled, set that here too"
)


def reach(address: str) -> socket.socket:
    """Open a connection to HOST:PORT, or to an http or https URL."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)
        if not host or not port:
            raise ValueError
        return socket.create_connection((host, port), TIMEOUT)
    except ValueError:
        raise InputError(f"{shown(address)!r} is not a cluster's address; it needs a host and a port") from None
    except OSError as error:
        raise InputError(f"no Ray cluster answers at {shown(address)}: {error.strerror or error}") from None


def check_head(address: str) -> None:
    """Refuse what is not the HOST:PORT of a head node's own gRPC server."""
    hint = "give the head's HOST:PORT (6379 by default) or auto, or use `msvr submit --address http://HOST:8265`"
    if "://" in address:
        raise InputError(f"a study cannot be driven through {shown(address)}; {hint}")
    with reach(address) as connection:
        try:
            connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")  # how every gRPC client begins
            answer = connection.recv(5)
        except ConnectionResetError:  # as a head with TLS may do
            return
        except OSError as error:
            raise InputError(f"no Ray cluster answers at {address}: {error.strerror or error}") from None
    if answer.startswith((b"HTTP", b"SSH", b"<")):
        raise InputError(f"{address} is the dashboard or another server, not a Ray head; {hint}")
