"""Socket and signal calls that the broker carries out on older kernels. Each must work as it does unconfined."""

import asyncio
import ctypes
import errno
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import unittest
from socket import AF_INET, AF_INET6, AF_UNIX, SO_BINDTODEVICE, SOCK_DGRAM, SOL_SOCKET


def addresses():
    yield AF_INET, ("127.0.0.1", 0)
    for path in [tempfile.mktemp(dir="."), tempfile.mktemp(), f"\0test-{os.urandom(8).hex()}", ""]:
        yield AF_UNIX, path.removeprefix(os.getcwd() + "/")


def bound(family, address, kind=socket.SOCK_STREAM):
    server = socket.socket(family, kind)
    server.bind(address)
    return server


class Streams(unittest.TestCase):
    def test_a_client_is_heard_and_so_is_its_close(self):
        for family, address in addresses():
            for timeout in [None, 60]:
                with self.subTest(address=address, timeout=timeout), bound(family, address) as server:
                    server.listen()
                    with socket.socket(family) as client:
                        client.settimeout(timeout)
                        client.connect(server.getsockname())
                        client.sendmsg([b"a", b"b"])
                    with server.accept()[0] as peer:
                        self.assertEqual(peer.recv(9, socket.MSG_WAITALL), b"ab")
                if family == AF_UNIX and address[:1] not in ("", "\0"):
                    os.unlink(address)

    def test_a_refused_client_can_try_again(self):
        for family, address in addresses():
            for blocking in [True, False]:
                with self.subTest(address=address, blocking=blocking):
                    with bound(family, address) as server, socket.socket(family) as client:
                        client.settimeout(None if blocking else 60)
                        self.assertEqual(client.connect_ex(server.getsockname()), errno.ECONNREFUSED)
                        server.listen()
                        # A TCP socket that was refused without waiting reports that once more.
                        if client.connect_ex(server.getsockname()):
                            client.connect(server.getsockname())
                        client.send(b"x")
                        with server.accept()[0] as peer:
                            self.assertEqual(peer.recv(1), b"x")
                if family == AF_UNIX and address[:1] not in ("", "\0"):
                    os.unlink(address)

    def test_a_closed_socket_frees_its_address(self):
        for listens in [False, True]:
            with bound(AF_INET, ("127.0.0.1", 0)) as first:
                address = first.getsockname()
                if listens:
                    first.listen()
            bound(AF_INET, address).close()

    def test_a_socket_outlasts_many_that_are_dropped(self):
        with socket.socket() as early, socket.create_server(("127.0.0.1", 0)) as server:
            for _ in range(300):
                socket.socket().close()
            early.connect(server.getsockname())

    def test_descriptors_and_large_messages_pass(self):
        one, other = socket.socketpair()
        reader, writer = os.pipe()
        socket.send_fds(one, [b"x"], [writer])
        os.close(writer)
        [passed] = socket.recv_fds(other, 1, 1)[1]
        os.write(passed, b"through")
        os.close(passed)
        self.assertEqual((os.read(reader, 9), os.read(reader, 9)), (b"through", b""))
        data = os.urandom(1 << 20)
        threading.Thread(target=one.sendmsg, args=([data],)).start()
        self.assertTrue(other.recv(len(data), socket.MSG_WAITALL) == data)
        other.close()
        self.assertRaises(BrokenPipeError, one.sendmsg, [b"x"])

    def test_a_pair_keeps_the_bounds_of_messages(self):
        one, other = socket.socketpair(type=SOCK_DGRAM)
        one.sendmsg([b"a", b"b"])
        one.send(b"c")
        self.assertEqual((other.recv(9), other.recv(9)), (b"ab", b"c"))

    def test_interfaces_and_localhost_are_found(self):
        self.assertIn("lo", dict(socket.if_nameindex()).values())
        self.assertIn(("127.0.0.1", 80), [found[4] for found in socket.getaddrinfo("localhost", 80)])

    def test_an_event_loop_serves_many_clients(self):
        async def ask(address):
            reader, writer = await asyncio.open_connection(*address)
            answer = await reader.read()
            writer.close()
            return answer

        async def main():
            server = await asyncio.start_server(lambda _, writer: (writer.write(b"hi"), writer.close()), "127.0.0.1", 0)
            return await asyncio.gather(*(ask(server.sockets[0].getsockname()) for _ in range(20)))

        self.assertEqual(asyncio.run(main()), [b"hi"] * 20)


class Datagrams(unittest.TestCase):
    def test_the_sockets_are_refused_at_once(self):
        with self.assertRaises(OSError), bound(AF_INET, ("127.0.0.1", 0), SOCK_DGRAM) as server:
            server.sendto(b"ping", server.getsockname())

    def test_udp_arrives(self):
        local = ("127.0.0.1", 0)
        with bound(AF_INET, local, SOCK_DGRAM) as server, bound(AF_INET, local, SOCK_DGRAM) as client:
            client.connect(server.getsockname())
            client.send(b"ping")
            self.assertEqual(server.recv(9), b"ping")

    def test_one_is_answered(self):
        for (family, address), (_, own) in zip(addresses(), addresses(), strict=True):
            with self.subTest(address=address):
                with bound(family, address, SOCK_DGRAM) as server, bound(family, own, SOCK_DGRAM) as client:
                    client.sendto(b"ping", server.getsockname())
                    data, sender = server.recvfrom(9)
                    server.sendmsg([data, b"!"], [], 0, sender)
                    self.assertEqual(client.recv(9), b"ping!")

    def test_one_is_answered_after_a_disconnect(self):
        for family, host in [(AF_INET, "127.0.0.1"), (AF_INET6, "::1")]:
            with bound(family, (host, 0), SOCK_DGRAM) as server, socket.socket(family, SOCK_DGRAM) as client:
                client.connect(server.getsockname())
                device = client.getsockopt(SOL_SOCKET, SO_BINDTODEVICE, 16)
                self.assertEqual(ctypes.CDLL(None).connect(client.fileno(), bytes(16), 16), 0)
                self.assertEqual(client.getsockopt(SOL_SOCKET, SO_BINDTODEVICE, 16), device)
                client.sendto(b"ping", server.getsockname())
                server.sendto(*server.recvfrom(9))
                self.assertEqual(client.recv(9), b"ping")


class Signals(unittest.TestCase):
    def test_a_child_and_a_group_are_signalled(self):
        for send in [os.kill, os.killpg]:
            child = subprocess.Popen(["sleep", "600"], start_new_session=True)
            send(child.pid, signal.SIGTERM)
            self.assertEqual(child.wait(), -signal.SIGTERM)
            self.assertRaises(ProcessLookupError, send, child.pid, 0)

    def test_an_orphan_is_signalled(self):
        started = subprocess.Popen(["sh", "-c", "sleep 600 & echo $!"], stdout=subprocess.PIPE)
        orphan = int(started.stdout.readline())
        started.wait()
        os.kill(orphan, signal.SIGKILL)
        self.assertEqual(started.stdout.read(), b"")

    def test_a_shell_ends_its_own_group(self):
        line = "sleep 600 & trap '' TERM; sleep 0.1; while kill -0 $! 2>/dev/null; do kill 0; sleep 0.1; done; echo on"
        self.assertEqual(subprocess.check_output(["bash", "-c", line], start_new_session=True), b"on\n")

    def test_a_signal_to_itself_arrives_once(self):
        heard = []
        signal.signal(signal.SIGUSR1, lambda *_: heard.append(1))
        os.kill(os.getpid(), signal.SIGUSR1)
        signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
        signal.raise_signal(signal.SIGUSR1)
        self.assertEqual(len(heard), 3)
        aborted = subprocess.run([sys.executable, "-Sc", "import posix; posix.abort()"], cwd=tempfile.gettempdir())
        self.assertEqual(aborted.returncode, -signal.SIGABRT)


unittest.main(warnings="ignore")
