"""The stand-in against NVIDIA's headers and libraries of each release."""

import ctypes
import json
import re
import subprocess

import pytest
from standin_client import DRIVER, Client, read
from standin_harness import HERE, KERNELS, assemble, run, standin_dir, tool, toolkit

VERSIONS = {
    "12.0.146": 18,
    "12.2.142": 20,
    "12.3.101": 21,
    "12.4.127": 22,
    "12.5.82": 23,
    "12.6.80": 24,
    "12.8.90": 26,
    "12.9.79": 28,
    "13.0.85": 130001,
    "13.1.115": 130101,
    "13.2.86": 130202,
    "13.3.75": 130301,
    "13.4.92": 130401,
    "13.5.76": 130501,
}
RECORDS = {
    "KERNEL": "Kernel",
    "MEMCPY": "Memcpy",
    "PEER_COPY": "MemcpyPtoP",
    "MEMSET": "Memset",
    "GRAPH": "GraphTrace",
    "MEMORY": "Memory",
    "SYNCHRONIZATION": "Synchronization",
}


def exports(library):
    listing = subprocess.run(["nm", "-D", "--defined-only", library], check=True, capture_output=True, text=True).stdout
    return set(re.findall(r" T (cu\w+)", listing))


@pytest.mark.parametrize("wheel", VERSIONS)
def test_layouts(wheel, tmp_path):
    include = tool(f"cupti/{wheel}/nvidia/*/include")
    activity = (include / "cupti_activity.h").read_text()
    newest = [
        f"-D{macro}=CUpti_Activity{name}"
        + max(re.findall(rf"}} *CUpti_Activity{name}(\d*);", activity), key=lambda v: int(v or 1))
        for macro, name in RECORDS.items()
    ]
    # This header describes runtime calls in types that the newer toolkit has dropped, so an empty one hides it.
    (tmp_path / "generated_cuda_runtime_api_meta.h").touch()
    (tmp_path / "cupti.h").write_text((include / "cupti.h").read_text())
    libraries = [standin_dir() / "libcuda.so.1", standin_dir() / f"libcupti.so.{wheel[:2]}"]
    search = [f"-I{folder}" for folder in (tmp_path, include, toolkit() / "include")]
    subprocess.run(
        ["cc", "-w", *search, *newest, HERE / "layouts.c", *libraries, "-o", tmp_path / "layouts"], check=True
    )

    alpha = {**KERNELS["alpha"], "registers_per_thread": 40, "static_shared_bytes": 256}
    profile = {"cupti_version": VERSIONS[wheel], "device_count": 2, "kernels": {"alpha": alpha}}
    (tmp_path / "profile").write_text(json.dumps(profile))
    size = (tmp_path / "cubin").write_bytes(assemble()[0])
    environment = {"LD_LIBRARY_PATH": str(standin_dir()), "PPING_SIMULATE": str(tmp_path / "profile")}
    command = [tmp_path / "layouts", tmp_path / "cubin", str(size)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize("wheel", VERSIONS)
def test_a_symbol_is_found_only_if_the_real_release_has_it(wheel):
    forwarded = exports(standin_dir() / "libcupti.so.13")

    def scenario():
        cupti = Client().cupti
        return {name for name in forwarded if hasattr(cupti, name)}

    real = exports(tool(f"cupti/{wheel}/nvidia/*/lib/libcupti.so.*"))
    assert run(scenario, cupti_version=VERSIONS[wheel]) == forwarded & real


def test_the_libraries_are_linked_like_the_real_ones():
    assert not [name for name in exports(standin_dir() / "libcuda.so.1") if name.startswith("cupti")]
    for name in ("libcuda.so.1", "libcupti.so.12", "libcupti.so.13"):
        dynamic = subprocess.run(["readelf", "-d", standin_dir() / name], check=True, capture_output=True, text=True)
        assert re.findall(r"\((\w+)\).*\[(libcu.*)\]", dynamic.stdout) == [("SONAME", name)]


def test_every_driver_call_raises_its_own_callback_id():
    header = tool("cupti/13.5.76/nvidia/*/include/cupti_driver_cbid.h").read_text()
    ids = {name: int(number) for name, number in re.findall(r"CBID_(cu\w+) *= *(\d+)", header)}
    names = exports(standin_dir() / "libcuda.so.1") - {"cuGetExportTable"}

    def scenario():
        client, seen = Client(), {}
        client.subscribe(
            lambda _, id, data: seen.update({ctypes.string_at(read("8xQ", data)[0]).decode(): id}), (DRIVER, None)
        )
        client.call("cuInit", 0)
        for name in names:
            client.status(name, *[0] * 16)
        return seen

    assert run(scenario, cupti_version=130501) == {name: ids[name] for name in names}


def test_proc_addresses_follow_the_versions_of_the_header():
    """A base name means its next revision from each version that has a typedef of its own."""
    typedefs = set(re.findall(r"\*PFN_(cu\w+?)_v(\d+)(?:_pt..)?\)", (toolkit() / "include/cudaTypedefs.h").read_text()))
    names = exports(standin_dir() / "libcuda.so.1")
    expected = {}
    for base in {base for base, _ in typedefs}:
        versions = sorted(int(version) for other, version in typedefs if other == base)
        revisions = [base, *[f"{base}_v{number}" for number in range(2, len(versions) + 1)]]
        expected |= {(base, version): name for version, name in zip(versions, revisions, strict=True) if name in names}

    def scenario():
        client = Client()
        address = {name: ctypes.cast(getattr(client.cuda, name), ctypes.c_void_p).value for name in names}
        wrong = []
        for (base, version), name in expected.items():
            twin = next(twin for twin in (f"{name}_ptsz", f"{name}_ptds", name) if twin in names)
            found = [client.get("cuGetProcAddress_v2", base.encode(), ..., version, flags, 0) for flags in (0, 2)]
            wrong += [name] if found != [address[name], address[twin]] else []
        return wrong

    assert len(expected) > 200
    assert run(scenario) == []
