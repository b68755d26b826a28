from tests.helpers import write_file


def test_hosts_share_no_files_and_have_no_outside_route(hosts):
    write_file(hosts["first"].directory / "private.txt", "x")
    for name, host in hosts.items():
        assert ("private.txt" in host.run("find", ".")) == (name == "first")
        assert [line.split()[0] for line in host.run("ip", "route").splitlines()] == ["192.0.2.0/24"]
