from tests import vllm_jobs


def test_closing_the_manager_stops_the_engine_process(run_vllm_job, qwen):
    assert run_vllm_job(vllm_jobs.close_engine, qwen) == (True, False)


def test_a_pending_call_fails_when_the_engine_process_is_killed(run_vllm_job, qwen):
    assert run_vllm_job(vllm_jobs.kill_engine_during_call, qwen) == "EngineDeadError"
