import resource

import pytest
from pen import Pen
from servers import ADDRESS, Authority, Tcp, Web

# The servers hold a descriptor for each of a thousand connections.
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


@pytest.fixture
def pen(tmp_path_factory):
    made = Pen(tmp_path_factory.mktemp("home"))
    yield made
    for child in made.children:
        child.kill()
        child.wait()


@pytest.fixture
def authority(pen):
    """An authority that the launcher trusts, kept in the home that the sandbox can't read."""
    made = Authority(pen.home)
    pen.env["SSL_CERT_FILE"] = str(made.file)
    return made


@pytest.fixture
def web():
    started = []

    def start(respond=lambda request: b"hello", tls=None, address=ADDRESS, port=0):
        started.append(Web(respond, tls and tls.context(), address, port))
        return started[-1]

    yield start
    for server in started:
        server.shutdown()
        server.server_close()


@pytest.fixture
def tcp():
    started = []

    def start(handle, address=ADDRESS):
        started.append(Tcp(handle, address))
        return started[-1]

    yield start
    for server in started:
        server.close()
