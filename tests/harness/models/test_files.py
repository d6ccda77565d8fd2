import hashlib

from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

from sdlm.harness.models import files

CONTENT = b"weights"
SHA256 = hashlib.sha256(CONTENT).hexdigest()


def test_xet_download_is_identified_by_its_sha256_without_reading_it(tmp_path, monkeypatch):
    blob, snapshot = tmp_path / "models--lab--model/blobs" / SHA256, tmp_path / "models--lab--model/snapshots/main"
    blob.parent.mkdir(parents=True)
    snapshot.mkdir(parents=True)
    blob.write_bytes(CONTENT)
    (snapshot / "model.safetensors").symlink_to(f"../../blobs/{SHA256}")
    assert publish_blob_to_shared_store(
        blob_path=str(blob), xet_hash="ab" * 32, cache_dir=str(tmp_path), expected_size=len(CONTENT)
    )
    assert files.hash_model_file(tmp_path / "blobs/ab" / ("ab" * 32)) == SHA256
    monkeypatch.delattr(files, "hash_file")
    assert files.hash_model_file(snapshot / "model.safetensors") == SHA256


def test_file_name_outside_the_hub_cache_is_not_trusted(tmp_path):
    (tmp_path / "blobs").mkdir()
    (tmp_path / "blobs" / ("0" * 64)).write_bytes(CONTENT)
    assert files.hash_model_file(tmp_path / "blobs" / ("0" * 64)) == SHA256


def test_hash_of_a_directory_covers_nested_files(tmp_path):
    (tmp_path / "nested").mkdir()
    (tmp_path / "nested/weights").write_text("0")
    original_digest = files.hash_all_files(tmp_path)
    (tmp_path / "nested/weights").write_text("1")
    assert files.hash_all_files(tmp_path) != original_digest
