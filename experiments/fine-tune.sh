# nibble's own claims, on distilgpt2 and on a ViT.

ARMS=(adamw "${OURS[@]}")

small() {
    local SEEDS=0 set arm
    train "${ARMS[@]/#/distilgpt2/}" "${ARMS[@]/#/vit/}"
    {
        echo "Arm|distilgpt2: bytes|$LOSSES|Claim|ViT: bytes|$LOSSES|Claim|Accuracy"
        for arm in "${ARMS[@]}"; do
            printf '%s|' "\`$arm\`"
            for set in distilgpt2 vit; do
                printf '%s|' "$(bytes "$set/$arm")" "$(losses "$set/$arm" $set/adamw)" "$(judge_ours "$set/$arm" $set/adamw)"
            done
            accuracy "vit/$arm"
        done
    } | table
    page "${ARMS[@]/#/distilgpt2/}"
}
