// Command host guards a refund function with Postern's Go client. It needs
// POSTERN_URL, and POSTERN_HOST_TOKEN from `postern host add shop`.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"

	"github.com/postern/postern/client"
)

func refund(_ context.Context, arguments json.RawMessage) (any, error) {
	var a struct {
		AccountID string      `json:"account_id"`
		Amount    json.Number `json:"amount"`
	}
	if err := json.Unmarshal(arguments, &a); err != nil {
		return nil, err
	}
	fmt.Println("refunding", a.Amount, "to", a.AccountID)
	return map[string]string{"refund_id": "re_1"}, nil
}

func converse(ctx context.Context, postern *client.Client) error {
	session, err := postern.Open(ctx, client.Opening{
		Peer: "customer-42", Facts: map[string]any{"account_id": "A-1001"}, Words: "Please refund my last order.",
	})
	if err != nil {
		return err
	}
	// These stand for what a model asks: the same refund twice, a large one,
	// and one to another account.
	for _, call := range []client.Call{
		{Tool: "billing.refund", Arguments: json.RawMessage(`{"amount":20}`), IdempotencyKey: session.ID + "/order-7"},
		{Tool: "billing.refund", Arguments: json.RawMessage(`{"amount":20}`), IdempotencyKey: session.ID + "/order-7"},
		{Tool: "billing.refund", Arguments: json.RawMessage(`{"amount":120}`)},
		{Tool: "billing.refund", Arguments: json.RawMessage(`{"amount":20,"account_id":"A-2002"}`)},
	} {
		action, err := session.Run(ctx, call, refund)
		if err != nil {
			return err
		}
		fmt.Printf("%s: %s%s\n", action.Status, action.Result, action.Message)
	}
	return session.Close(ctx)
}

func main() {
	postern := &client.Client{URL: os.Getenv("POSTERN_URL"), Token: os.Getenv("POSTERN_HOST_TOKEN")}
	if err := converse(context.Background(), postern); err != nil {
		log.Fatal(err)
	}
}
