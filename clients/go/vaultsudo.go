// Package vaultsudo runs a function only if VaultSudo allows the call. docs/mcp.md is the manual.
package vaultsudo

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"
)

// Client is ready to use as it is, from any number of goroutines. Set its fields before that.
type Client struct {
	// Scope limits the tools, outside a session.
	Scope string
	// Timeout is how long a call waits for a person.
	Timeout time.Duration
	// Program is "vaultsudo" unless it is set.
	Program string

	mutex sync.Mutex
	idle  []*stream
}

// RefusedError says that the function did not run. Its message is meant for the model.
type RefusedError struct {
	Verdict string `json:"verdict"`
	Rule    string `json:"rule"`
	Message string `json:"message"`
}

func (refusal *RefusedError) Error() string { return refusal.Message }

// Guard returns run, but failing with a *RefusedError unless the call is allowed. The arguments are
// a struct or a map, and run gets a copy of what was judged: a field that JSON leaves out is zero.
// A context that ends cancels a hold, and the call fails with its error.
func Guard[A, R any](
	client *Client, tool string, run func(context.Context, A) (R, error),
) func(context.Context, A) (R, error) {
	return func(ctx context.Context, arguments A) (R, error) {
		var none R
		text, judged, err := freeze(arguments)
		if err != nil {
			message := fmt.Sprintf("cannot judge a call of %s: %v", tool, err)
			return none, &RefusedError{"deny", "bad-input", message}
		}
		answer, err := client.exchange(ctx, map[string]any{"tool": tool, "arguments": text})
		switch {
		case ctx.Err() != nil:
			return none, ctx.Err()
		case err != nil:
			return none, &RefusedError{"deny", "unavailable", "vaultsudo gave no verdict: " + err.Error()}
		case answer.Verdict != "allow":
			return none, &answer
		}
		result, err := run(ctx, judged)
		if err != nil {
			_, _ = client.exchange(ctx, map[string]any{"tool": tool, "failed": true})
		}
		return result, err
	}
}

// freeze returns the JSON, and a value read back from it, which nobody can change during a hold.
func freeze[A any](arguments A) (text json.RawMessage, judged A, err error) {
	if text, err = json.Marshal(arguments); err != nil {
		return
	}
	if err = json.Unmarshal(text, &judged); err != nil {
		return
	}
	again, err := json.Marshal(judged)
	if err == nil && !bytes.Equal(text, again) {
		err = errors.New("its arguments change on their way through JSON; give them exact types")
	}
	return
}
