# ZeRO and FSDP (arXiv 1910.02054 and 2304.11277).

ARMS=(sharded/adamw{,8bit,4bit})
[[ ! $QUICK ]] || ARMS=(sharded/adamw4bit) # ranks are slow to start
STRATEGIES=(shard-{none,grad-op,full})
FULL_ARMS=(llama3/shard-full{,+prefetch=0})

# The largest difference between two runs' losses, over the steps that the first has.
drift() {
    paste <(metric "$1" step loss | tac) <(metric "$2" step loss | tac) |
        awk -F'\t' '$1 != "" { d = $1 - $2; if (d * d > most * most) most = d } END { printf "%.2e\n", sqrt(most * most) }'
}

drift_after_resuming() {
    branch "$1" 2
    drift "$1/branch" "$2"
}

# The number of ranks changes the order of sums. The limits are those of the tests against PyTorch.
same_losses() {
    local -A limit=([adamw]=1e-4 [adamw8bit]=2e-3 [adamw4bit]=2e-3)
    local arm one drifts rows=("Largest difference from one rank's loss|2 ranks|4 ranks|4 ranks, then 2|Limit") holds=1
    for arm in "${ARMS[@]}"; do
        JOBS=1 once "$arm"{,+ranks=2,+ranks=4}
        one=$arm/seed-0
        drifts=("$(drift "$arm+ranks=2/seed-0" "$one")" "$(drift "$arm+ranks=4/seed-0" "$one")"
            "$(remembered "$arm+ranks=4/seed-0/resumed" drift_after_resuming "$arm+ranks=4/seed-0" "$one")")
        rows+=("$(label "$arm")|${drifts[0]}|${drifts[1]}|${drifts[2]}|${limit[${arm#*/}]}")
        holds+=$(printf " && %s <= ${limit[${arm#*/}]}" "${drifts[@]}")
    done
    printf '%s\n' "${rows[@]}" | table
    verdicts "Sharding leaves the result alone, also after resuming on another number of ranks" "$holds"
}

memory_and_traffic() {
    local arms=("${STRATEGIES[@]/#/sharded-124m/}") arm planned holds=1 i large
    local published=("120 GB" "16.6 GB (stage 2)" "1.9 GB (stage 3)")
    local rows=("Arm|Bytes|Of them state|Planned|Measured peak|Relative traffic|7.5B in the ZeRO paper|7.5B planned")
    arms=("${arms[@]/%/+ranks=4}")
    JOBS=1 once "${arms[@]}"
    for i in "${!arms[@]}"; do
        arm=${arms[i]}
        planned=$(plan --config "$arm/seed-0/arm.conf" --ranks 4 | on_device "$ALL_USES")
        holds+=" && ($(peak "$arm") / $planned - 1)^2 <= 0.1^2"
        rows+=("$(label "${arm%+*}")|$(bytes "$arm")|$(bytes "$arm" optimizer)|$(gigabytes "$planned")")
        rows[-1]+="|$(gigabytes "$(peak "$arm")")|$(calc "$(traffic "$arm") / $(traffic "${arms[0]}")" %.2f)"
        large=$(plan --config "$(arm_file "$arm")" --model llama2-7b --layers 36 --ranks 64 \
            --device cuda --device-memory 80GiB | on_device "$MODEL_STATE")
        rows[-1]+="|${published[i]}|$(calc "$large / 1e9" '%.1f GB')"
    done
    printf '%s\n' "${rows[@]}" | table
    verdicts \
        "Each rank holds a quarter of the state, to 1%" \
        "$(bytes "${arms[2]}" optimizer) <= 1.01 * $(bytes "${arms[0]}" optimizer) / 4" \
        "Every peak is within 10% of its plan" "$holds" \
        "Full sharding sends at most 1.5 times as much as none" \
        "$(traffic "${arms[2]}") <= 1.5 * $(traffic "${arms[0]}")"
}

small() {
    same_losses
    memory_and_traffic
    SEEDS=0 page "${ARMS[@]}" "${ARMS[@]/%/+ranks=4}"
}

full() {
    local arm
    {
        echo "Arm|Tokens/s per GPU|Peak"
        for arm in "${FULL_ARMS[@]}"; do echo "$arm|$(tokens_per_second "$arm")|$(gigabytes "$(peak "$arm")")"; done
    } | table
    say "FSDP's paper gains 18% from prefetching in the backward pass."
    verdicts "Prefetching makes a step at least 5% faster" \
        "$(step_seconds "${FULL_ARMS[1]}") >= 1.05 * $(step_seconds "${FULL_ARMS[0]}")"
    page "${FULL_ARMS[@]}"
}
