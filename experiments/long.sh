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

    # An arm that passes at the baseline's learning rate would pass at its own best, so only the others are tuned.
    for i in "${!arms[@]}"; do
        if [[ $(NOISE=0 judge_ours "${arms[i]}" "$baseline") == '**holds**' ]]; then continue; fi
        tune "${arms[i]}"
        swept+=("${arms[i]}")
        arms[i]=${BEST[${arms[i]}]}
        train "${arms[i]}"
    done

    standings "$baseline" "${arms[@]}"
    plot loss "Training loss on the long set" "$baseline" "${arms[@]}"
    details
    say "The search for a learning rate, on seed 0:"
    sweeps "${swept[@]}"
    say "$(label "$rival") ends at $(show_loss "$(loss "$rival/seed-0")")."
    verdicts "The baseline has the better beta1" "$(SEEDS=0 gap "$baseline" "$rival") <= 0"
    page "$baseline" "${arms[@]}"
}
