import pytest
from support.servers import custom, hand_written, in_thread


@pytest.fixture
def serve():
    servers = []

    def start(*episode, **options):
        servers.append(custom(*episode, **options) if episode else hand_written(**options))
        return in_thread(servers[-1])

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
