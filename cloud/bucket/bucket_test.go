package bucket_test

import (
	"fmt"
	"testing"

	"github.com/lastcalld/lastcall/cloud/bucket"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

func TestEveryPageIsListedInTheBucketsOwnRegion(t *testing.T) {
	host := faketest.Standard(t)
	stored := host.Cloud.AddBucket(fake.BucketOptions{Region: "eu-west-1"})
	for i := range 1001 {
		stored.Put(fmt.Sprint("p/", i), nil)
	}
	b, keys := bucket.Open(host.AWS, stored.Name()), 0
	defer b.Close()
	for page, err := range b.List(t.Context(), "p/", "") {
		if err != nil {
			t.Fatal(err)
		}
		keys += len(page.Contents)
	}
	if calls := host.Count("s3"); keys != 1001 || b.Region() != "eu-west-1" || calls != 3 {
		t.Errorf("got %d keys from %s in %d calls", keys, b.Region(), calls)
	}
}

func TestParseURL(t *testing.T) {
	for url, want := range map[string]string{
		"s3://logs": "logs|", "s3://logs/": "logs|", "s3://logs/a b/%20?#/": "logs|a b/%20?#",
		"": "", "logs/a": "", "s3:///a": "", "https://logs/a": "", "s3://logs/a\n": "",
	} {
		if name, prefix, err := bucket.ParseURL(url); (err == nil) != (want != "") || err == nil && name+"|"+prefix != want {
			t.Errorf("%q: got %q, %q, %v", url, name, prefix, err)
		}
	}
}
