package vaultsudo

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
)

const mostIdle = 4

// stream is a process of `vaultsudo check --stream`. It judges one call at a time.
type stream struct {
	process *os.Process
	calls   *json.Encoder
	answers *json.Decoder
	ended   chan struct{}
}

// Close ends the idle processes, which otherwise last as long as the program.
func (client *Client) Close() {
	client.mutex.Lock()
	defer client.mutex.Unlock()
	for _, idle := range client.idle {
		_ = idle.process.Kill()
	}
	client.idle = nil
}

// A held call keeps its process, and the next call starts another.
func (client *Client) exchange(ctx context.Context, message any) (RefusedError, error) {
	if err := ctx.Err(); err != nil {
		return RefusedError{}, err
	}
	taken, err := client.take()
	if err != nil {
		return RefusedError{}, err
	}
	answer := RefusedError{"deny", "unavailable", "vaultsudo gave no verdict"}
	done := make(chan error, 1)
	go func() {
		err := taken.calls.Encode(message)
		if err == nil {
			err = taken.answers.Decode(&answer)
		}
		done <- err
	}()
	select {
	case err = <-done:
	case <-ctx.Done():
		err = ctx.Err()
	}
	// That cancels the request, whose late answer must not be taken for the next call's.
	if err != nil {
		_ = taken.process.Kill()
		return RefusedError{}, err
	}
	client.putBack(taken)
	return answer, nil
}

func (client *Client) putBack(taken *stream) {
	client.mutex.Lock()
	defer client.mutex.Unlock()
	if len(client.idle) < mostIdle {
		client.idle = append(client.idle, taken)
	} else {
		_ = taken.process.Kill()
	}
}

func (client *Client) take() (*stream, error) {
	client.mutex.Lock()
	defer client.mutex.Unlock()
	for len(client.idle) > 0 {
		last := client.idle[len(client.idle)-1]
		client.idle = client.idle[:len(client.idle)-1]
		select {
		case <-last.ended:
		default:
			return last, nil
		}
	}
	return client.start()
}

func (client *Client) start() (*stream, error) {
	program, words := client.Program, []string{"check", "--stream"}
	if program == "" {
		program = "vaultsudo"
	}
	if client.Scope != "" {
		words = append(words, "--scope="+client.Scope)
	}
	if client.Timeout != 0 {
		words = append(words, fmt.Sprintf("--timeout=%dms", client.Timeout.Milliseconds()))
	}
	command := exec.Command(program, words...)
	command.Stderr = os.Stderr
	calls, err := command.StdinPipe()
	if err != nil {
		return nil, err
	}
	answers, err := command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	started := &stream{command.Process, json.NewEncoder(calls), json.NewDecoder(answers), make(chan struct{})}
	go func() {
		_ = command.Wait()
		close(started.ended)
	}()
	return started, nil
}
