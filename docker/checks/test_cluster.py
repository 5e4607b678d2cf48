"""Applies the manifests to a real Kubernetes API server on loopback. No kubelet runs a pod."""

import json
import os
import secrets
import socket
import subprocess
from contextlib import ExitStack

import pytest
import yaml

from support.programs import ROOT, require, run
from support.server import wait_until

APPLY = ("apply", "--validate=strict", "--warnings-as-errors")


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """kubectl on a new cluster, in a namespace that allows only restricted pods."""
    folder, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex()
    # With none of the caller's variables, nothing here can find the caller's own cluster.
    options = {"cwd": folder, "env": {"HOME": str(folder), "PATH": os.defpath}}
    clients, peers, api = free_ports(3)
    run("openssl", "genrsa", "-out", folder / "accounts.key", "2048")
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{api}", "certificate-authority": "tls/apiserver.crt"}
    config = {
        "clusters": [{"name": "own", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "own", "context": {"cluster": "own", "user": "admin"}}],
        "current-context": "own",
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    servers = {
        "etcd": f"""--data-dir=data --listen-client-urls=http://127.0.0.1:{clients}
            --advertise-client-urls=http://127.0.0.1:{clients}
            --listen-peer-urls=http://127.0.0.1:{peers}
            --initial-advertise-peer-urls=http://127.0.0.1:{peers}
            --initial-cluster=default=http://127.0.0.1:{peers}""",
        "kube-apiserver": f"""--etcd-servers=http://127.0.0.1:{clients} --secure-port={api}
            --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
            --cert-dir=tls --token-auth-file=tokens.csv --authorization-mode=RBAC
            --service-cluster-ip-range=10.0.0.0/24 --service-account-issuer=https://127.0.0.1:{api}
            --service-account-key-file=accounts.key
            --service-account-signing-key-file=accounts.key""",
    }

    def call(*arguments, document=None):
        command = [require("kubectl"), "--kubeconfig=kubeconfig", "--namespace=demur", *arguments]
        text = json.dumps(document)
        return subprocess.run(command, input=text, capture_output=True, text=True, **options)

    with ExitStack() as stack:
        log, processes = stack.enter_context((folder / "log").open("w")), []
        for name, flags in servers.items():
            process = subprocess.Popen([require(name), *flags.split()], stderr=log, **options)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)

        def is_ready():
            assert all(each.poll() is None for each in processes), (folder / "log").read_text()
            return call("get", "--raw=/readyz").returncode == 0

        wait_until(is_ready, timeout=300)
        levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        passed(call("create", "namespace", "demur"))
        passed(call("label", "namespace", "demur", *levels))
        passed(call("create", "serviceaccount", "default"))  # A controller would.
        yield call


def passed(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def deployment():
    manifests = yaml.safe_load_all(run("kustomize", "build", "docker/kubernetes"))
    return next(each for each in manifests if each["kind"] == "Deployment")


def test_the_manifests_apply_and_a_second_time_change_nothing(kubectl):
    folder = ROOT / "docker/kubernetes"
    assert passed(kubectl(*APPLY, "-k", folder)).count(" created") == 5
    assert passed(kubectl("diff", "-k", folder)) == ""


def test_the_pod_is_admitted_as_restricted_but_not_without_its_security_context(
    kubectl, deployment
):
    pod = {"apiVersion": "v1", "kind": "Pod", **deployment["spec"]["template"]}
    pod["metadata"]["name"] = "demur"
    passed(kubectl(*APPLY, "--dry-run=server", "-f", "-", document=pod))
    del pod["spec"]["containers"][0]["securityContext"]
    refused = kubectl(*APPLY, "--dry-run=server", "-f", "-", document=pod)
    assert (refused.returncode, "violates PodSecurity" in refused.stderr) == (1, True)


def test_a_misspelt_field_would_be_refused(kubectl, deployment):
    deployment["spec"]["stratgey"] = deployment["spec"].pop("strategy")
    refused = kubectl(*APPLY, "--dry-run=server", "-f", "-", document=deployment)
    assert (refused.returncode, "unknown field" in refused.stderr) == (1, True), refused.stderr
