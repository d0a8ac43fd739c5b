// The client's part in tests/tests/mcp/clients.rs. A line of input lets it take the next step.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"

	"vaultsudo"
)

type note struct {
	Key any `json:"key"`
}

type email struct {
	To []string `json:"to"`
}

func read(_ context.Context, it note) (any, error) {
	if it.Key == "missing" {
		return nil, errors.New("no such note")
	}
	return it.Key, nil
}

func harm(context.Context, note) (any, error) { return fmt.Println("RAN") }

func send(_ context.Context, it email) (any, error) { return fmt.Println("sent to", it.To[0]) }

func attempt(label string, call func(context.Context, note) (any, error), key any) {
	result, err := call(context.Background(), note{key})
	var refusal *vaultsudo.RefusedError
	if errors.As(err, &refusal) {
		result = refusal.Verdict + " by " + refusal.Rule
	} else if err != nil {
		result = "its own error"
	}
	fmt.Printf("%s: %v\n", label, result)
}

func main() {
	client, steps := &vaultsudo.Client{}, bufio.NewScanner(os.Stdin)
	defer client.Close()
	getNote := vaultsudo.Guard(client, "get_note", read)
	attempt("read", getNote, "a")
	attempt("delete", vaultsudo.Guard(client, "delete_repo", harm), "a")
	attempt("failure", getNote, "missing")
	attempt("odd", getNote, int64(1<<53+1))
	attempt("no program", vaultsudo.Guard(&vaultsudo.Client{Program: "absent"}, "get_note", read), "a")
	attempt("scope", vaultsudo.Guard(&vaultsudo.Client{Scope: "other"}, "get_note", read), "a")

	ctx, cancel := context.WithCancel(context.Background())
	to, held, reads := []string{"ann"}, make(chan error), make(chan any)
	go func() {
		_, err := vaultsudo.Guard(client, "send_email", send)(ctx, email{to})
		held <- err
	}()
	steps.Scan()
	to[0] = "eve"
	for i := 0; i < 40; i++ {
		go func() {
			result, _ := getNote(ctx, note{"a"})
			reads <- result
		}()
	}
	all := ""
	for i := 0; i < 40; i++ {
		all += fmt.Sprint(<-reads)
	}
	fmt.Println("meanwhile:", len(all))
	<-held

	go func() {
		_, err := vaultsudo.Guard(client, "update_note", harm)(ctx, note{})
		held <- err
	}()
	steps.Scan()
	cancel()
	<-held
	steps.Scan()
	attempt("no daemon", getNote, "a")
}
