"""How long a reply lay in the kernel while twinrun was busy with other trials."""

import socket
import struct
import sys
from typing import Any

_LAST_DATA_RECEIVED = struct.Struct("52xI")  # milliseconds ago, in Linux's tcp_info


def lateness(connection: Any) -> float:
    """In seconds, to the kernel's tick. Zero where that cannot be known."""
    if sys.platform != "linux" or connection is None:
        return 0
    try:
        info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA_RECEIVED.size)
        return float(_LAST_DATA_RECEIVED.unpack(info)[0]) / 1000
    except (OSError, struct.error):  # the provider has closed it
        return 0
