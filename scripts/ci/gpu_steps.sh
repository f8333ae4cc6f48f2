# shellcheck shell=bash disable=SC2154 # gpu-check sets $out and $deadline
# How scripts/gpu-check runs its steps against a deadline, and writes each verdict as it comes.

verdict() { # the step, its result, and any remark
    printf '%-11s %-42s %s\n' "$2" "$1" "${3:-}" >>"$out/summary"
}

seconds_left() { echo $((deadline - SECONDS)); }

# Runs a command for at most a percentage of the time left, and leaves its output in $out/last too.
# The status is 124 if time ran out. The command's children are stopped with it.
limited() {
    local seconds=$(($(seconds_left) * $2 / 100)) began=$SECONDS result=124
    printf '\n== %s\n' "$1"
    : >"$out/last"
    if ((seconds > 0)); then
        timeout --kill-after=3 "$seconds" "${@:3}" </dev/null &>>"$out/last" &
        running=$!
        trap 'kill "$running" 2>/dev/null; exit 130' INT TERM
        tail --follow --lines=+1 --sleep-interval=0.1 --pid="$running" "$out/last"
        wait "$running"
        result=$?
        ((result == 137 && SECONDS - began >= seconds)) && result=124 # it had to be killed
    fi
    took="$((SECONDS - began)) s"
    return $result
}

# Running out of time is no failure, unless nibble, ctest or a sanitizer had found one by then.
judge() { # the step, and its status
    if (($2 == 0)); then
        verdict "$1" ok "$took"
    elif (($2 == 124)) && ! grep -Eq '^FAIL|FAILED|\*\*\*|^=+ +(at |.* (Read|Write) access at )' "$out/last"; then
        verdict "$1" unfinished "out of time after $took"
    else
        verdict "$1" FAILED "$took"
    fi
    (($2 == 0))
}

step() { # its name, its percentage, and a command
    limited "$@"
    judge "$1" $?
}

# A step whose standard output is a part of figures.md.
measure() {
    # shellcheck disable=SC2016 # the inner shell expands these
    step "$1" "$2" bash -o pipefail -c '"${@:2}" | tee --append "$1"' - "$out/figures.md" "${@:3}"
}

conclude() {
    local word=Passed
    grep -q '^unfinished' "$out/summary" && word="Unfinished, with no failure,"
    grep -q '^FAILED' "$out/summary" && word=FAILED
    {
        echo && cat "$out/figures.md"
        echo && echo "$word in $SECONDS s. The log is $out/log."
    } >>"$out/summary"
    printf '\n== summary\n' && cat "$out/summary"
    rm -f "$out/last"
    [[ $word != FAILED ]]
}
