//! What stays of a command line. All secrets here are made up.

use capture::secrets::{clean_command, clean_process};
use capture::{Model, Process};
use proptest::prelude::*;

/// `|` stands for a blank within a word, and `*` for the placeholder.
fn clean(line: &str) -> String {
    let words: Vec<_> = line.split(' ').map(|word| word.replace('|', " ")).collect();
    let once = clean_command(&words);
    assert_eq!(clean_command(&once), once, "a capture is cleaned again when it is read");
    once.iter().map(|word| word.replace("<redacted>", "*").replace(' ', "|")).collect::<Vec<_>>().join(" ")
}

#[test]
fn programs_flags_and_tuning_values_stay() {
    for line in [
        "vllm serve Qwen/Qwen3-8B -tp 2 --max-num-batched-tokens 8192 --kv-cache-dtype=fp8_e4m3 --max-model-len 32k -O3",
        "/opt/venv/bin/python3.12 -u /opt/venv/bin/vllm serve /models/llama --gpu_memory_utilization 0.95 --seed 918273645",
        "vllm serve s3://bucket/llama --trust-remote-code --enforce-eager --kv-cache-memory-bytes 17179869183",
        "vllm serve m --hf-token --port 8000 --attention-backend FLASH_ATTN --cudagraph-capture-sizes 1 2 4 -cc.mode=3",
        r#"vllm serve m -cc {"cudagraph_mode":"FULL","custom_ops":["+rms_norm"],"pass_config":{"fuse_norm":true}}"#,
        r#"vllm serve m --speculative-config {"method":"eagle3","model":"org/draft","num_speculative_tokens":3}"#,
        "vllm bench latency -q awq --model org/m --dbo-decode-token-threshold 32 --api-server-count 4 --max-logprobs -1",
        "python -m sglang.launch_server --model-path org/m --tp 2 --schedule-policy lpm --quantization w8a8_fp8",
        "torchrun --nproc-per-node 8 --standalone train.py --lr 3e-4 --eos-token-id 151645 --gpus 0,1,2,3,4,5,6,7 lr=0.1",
        "env CUDA_VISIBLE_DEVICES=0,1 numactl -N 0 python serve.py --width 131072 --rounds 1000000 --cache off",
        "vllm serve m --host 0.0.0.0 --data-parallel-address=127.0.0.1",
        "./bench 1024 -n 5 --useCudaGraph",
        "VLLM::Worker_TP0",
    ] {
        assert_eq!(clean(line), line);
    }
}

#[test]
fn every_other_value_gives_way_to_a_placeholder() {
    for (line, expected) in [
        (
            "x --api-key=a;b --jwt abc --api-k abc --anything abc --port 80",
            "x --api-key=* --jwt * --api-k * --anything * --port 80",
        ),
        (
            "x --api-key 1234 5678 --api-k 12 --pin=1234 --dbPassword 7",
            "x --api-key * * --api-k * --pin=* --dbPassword *",
        ),
        ("x 4111111111111111 --other 918273 --prompt 42", "x * --other * --prompt *"),
        ("x --api-key -abc --password --hunter2 --token -p --seed 1", "x --api-key * --password * --token * --seed 1"),
        ("x -phunter2 --x9Kq2Lm7Zp --say|this -- --hunter2", "x * * * -- *"),
        ("x what|is|this my pin is 1234", "x * * * * *"),
        ("x --dtype half my prompt -q abc", "x --dtype half * * -q *"),
        ("x redis://u:a/b@host --model https://u:a/b@host/m --model=s3://b/m?sig=a", "x * --model * --model=*"),
        ("vllm serve https://host/abc/m.gguf", "vllm serve *"),
        ("vllm serve --api-key a b", "vllm serve --api-key * *"),
        ("vllm serve m --host 10.1.2.3 --api-key localhost", "vllm serve m --host * --api-key *"),
        ("vllm chat hello", "vllm chat *"),
        ("python -c login('abc') abc", "python -c * *"),
        ("python -cabc", "python *"),
        ("python - abc", "python * *"),
        ("bash -lc abc", "bash -lc *"),
        ("python run.py abc.py abc", "python run.py * *"),
        ("env HF_TOKEN=abc PIN=1234 OTHER=abc ./engine QUJD= user=abc", "env HF_TOKEN=* PIN=* OTHER=* ./engine * *"),
        (r#"x --headers {"a":1} -cc {"mode": --hf-overrides.x abc"#, "x --headers * -cc * --hf-overrides.x *"),
        (
            r#"x --kv-transfer-config {"kv_role":"kv_both","kv_ip":"abc","pin":12,"kv_connector_extra_config":{"mode":"abc"}}"#,
            r#"x --kv-transfer-config {"kv_connector_extra_config":"*","kv_ip":"*","kv_role":"kv_both","pin":"*"}"#,
        ),
        (
            "x --kv-transfer-config.kv_connector_extra_config.mode abc",
            "x --kv-transfer-config.kv_connector_extra_config.mode *",
        ),
        ("server|--key|abc HOME=abc", "server|* *"),
        ("u:abc@host", "*"),
    ] {
        assert_eq!(clean(line), expected);
    }
}

#[test]
fn titles_and_a_models_address_are_cleaned_too() {
    let mut process = Process {
        pid: 1,
        name: "srv -k hunter2".into(),
        threads: [(1, "srv -k hunter2"), (2, "srv -k hunter2"), (3, "Thread-1 (run)")]
            .map(|(id, name)| (id, name.into()))
            .into(),
        model: Some(Model { name: "https://me:hunter2@host/m".into(), ..Model::default() }),
        ..Process::default()
    };
    clean_process(&mut process);
    assert!(!format!("{process:?}").contains("hunter2"));
    assert_eq!((process.name.as_str(), process.threads[&3].as_str()), ("srv <redacted>", "Thread-1 (run)"));
}

proptest! {
    #[test]
    fn a_clean_command_stays_as_it_is(
        words in prop::collection::vec(
            "env|python|vllm|serve|torchrun|a\\.py|-m|-c|--|--api-key|--dtype|--model|--x|-cc|12|A=1|[-a=é1 {}]{0,4}", 0..8)
    ) {
        let once = clean_command(&words);
        prop_assert_eq!(once.len(), words.len());
        prop_assert_eq!(clean_command(&once), once);
    }
}
