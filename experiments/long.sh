# nibble's own claims, at ten times the tiny set's compute.

small() {
    local near baseline rival rate arms=() swept=(long/adamw) name i
    tune long/adamw
    mapfile -t near < <(contenders long/adamw)
    train "${near[@]}"
    baseline=$(winner long/adamw) && rate=${baseline#long/adamw}
    rival=$(with_other_beta1 long)$rate
    once "$rival"
    for name in "${OURS[@]}" lean-muon4bit; do arms+=("long/$name$rate"); done
    train "$baseline" "${arms[@]}"

    # An arm whose mean passes at the baseline's rate passes at its own best too, so only the others are tuned.
    for i in "${!arms[@]}"; do
        if [[ $(NOISE=0 judge_ours "$baseline" "${arms[i]}") == *'**holds**'* ]]; then continue; fi
        tune "${arms[i]}"
        swept+=("${arms[i]}")
        arms[i]=${BEST[${arms[i]}]}
        train "${arms[i]}"
    done

    standings "$baseline" "${arms[@]}"
    judge_ours "$baseline" "${arms[@]}"
    say "The search for a rate, on seed 0:"
    sweeps "${swept[@]}"
    say "$(label "$rival") ends at $(show_loss "$(loss "$rival/seed-0")")."
    verdicts "The baseline has the better beta1" "$(SEEDS=0 gap "$baseline" "$rival") <= 0"
    plot loss "Training loss on the long set" "$baseline" "${arms[@]}"
    page "$baseline" "${arms[@]}"
}
